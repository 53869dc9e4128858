// Schäfer and Turek's channel. Its cells grow with the distance from the cylinder.
Point(1) = {0, 0, 0}; Point(2) = {2.2, 0, 0}; Point(3) = {2.2, 0.41, 0}; Point(4) = {0, 0.41, 0};
Line(1) = {1, 2}; Line(2) = {2, 3}; Line(3) = {3, 4}; Line(4) = {4, 1};
Point(5) = {0.2, 0.2, 0};
Point(6) = {0.25, 0.2, 0}; Point(7) = {0.2, 0.25, 0}; Point(8) = {0.15, 0.2, 0}; Point(9) = {0.2, 0.15, 0};
Circle(5) = {6, 5, 7}; Circle(6) = {7, 5, 8}; Circle(7) = {8, 5, 9}; Circle(8) = {9, 5, 6};
Curve Loop(1) = {1:4}; Curve Loop(2) = {5:8};
Plane Surface(1) = {1, 2};

Physical Surface("fluid") = {1};
Physical Curve("inlet") = {4};
Physical Curve("walls") = {1, 3};
Physical Curve("cylinder") = {5:8};

Field[1] = MathEval;
Field[1].F = "0.007 + 0.35 * (Sqrt((x - 0.2)^2 + (y - 0.2)^2) - 0.05)";
Background Field = 1;
Mesh.MeshSizeExtendFromBoundary = 0;
Mesh.ElementOrder = 2;
