// A plate with two holes.
SetFactory("OpenCASCADE");
Rectangle(1) = {0, 0, 0, 2, 1};
Disk(2) = {0.6, 0.55, 0, 0.2};
Disk(3) = {1.4, 0.4, 0, 0.15};
BooleanDifference(4) = { Surface{1}; Delete; }{ Surface{2, 3}; Delete; };

e = 1e-3;
Physical Surface("plate") = {4};
Physical Curve("left") = Curve In BoundingBox{-e, -e, -e, e, 1 + e, e};
Physical Curve("right") = Curve In BoundingBox{2 - e, -e, -e, 2 + e, 1 + e, e};
Physical Curve("holes") = Curve In BoundingBox{0.1, 0.1, -e, 1.9, 0.9, e};
Mesh.MeshSizeMax = 0.03;
