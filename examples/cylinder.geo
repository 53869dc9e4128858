// A channel with a cylinder slightly off its axis (Schäfer and Turek 1996).
SetFactory("OpenCASCADE");
Rectangle(1) = {0, 0, 0, 2.2, 0.41};
Disk(2) = {0.2, 0.2, 0, 0.05};
BooleanDifference(3) = { Surface{1}; Delete; }{ Surface{2}; Delete; };

e = 1e-3;
Physical Surface("fluid") = {3};
Physical Curve("inlet") = Curve In BoundingBox{-e, -e, -e, e, 0.41 + e, e};
Physical Curve("walls") = {
  Curve In BoundingBox{-e, -e, -e, 2.2 + e, e, e}, Curve In BoundingBox{-e, 0.41 - e, -e, 2.2 + e, 0.41 + e, e}
};
Physical Curve("cylinder") = Curve In BoundingBox{0.1, 0.1, -e, 0.3, 0.3, e};
Mesh.MeshSizeMax = 0.05;
Mesh.MeshSizeFromCurvature = 28;
Mesh.ElementOrder = 2;
