// An angle bracket with a fillet, held at its back and loaded at its tip
SetFactory("OpenCASCADE");
Box(1) = {0, 0, 0, 2, 2, 1};
Box(2) = {0.7, 0.4, 0, 2, 2, 1};
Box(3) = {0.4, 0.7, 0, 2, 2, 1};
Cylinder(4) = {0.7, 0.7, 0, 0, 0, 1, 0.3};
BooleanDifference(5) = {Volume{1}; Delete;}{Volume{2, 3, 4}; Delete;};
e = 1e-3;
Physical Volume("steel") = {5};
Physical Surface("wall") = Surface In BoundingBox{-e, -e, -e, e, 2 + e, 1 + e};
Physical Surface("tip") = Surface In BoundingBox{2 - e, -e, -e, 2 + e, 2 + e, 1 + e};
