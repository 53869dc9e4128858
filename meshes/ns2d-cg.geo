// NS2d-CG: a channel that widens at a backward-facing step.
SetFactory("OpenCASCADE");

// With corner > 0 the cells shrink to that size at the re-entrant corner, where the pressure is unbounded.
DefineConstant[corner = 0];

Point(1) = {0, 0, 0};
Point(2) = {4, 0, 0};
Point(3) = {4, 2, 0};
Point(4) = {2, 2, 0};
Point(5) = {2, 1, 0};
Point(6) = {0, 1, 0};
For i In {1:6}
  Line(i) = {i, i % 6 + 1};
EndFor
Curve Loop(1) = {1:6};
Plane Surface(1) = {1};

If (corner > 0)
  Field[1] = MathEval;
  Field[1].F = Sprintf("%g + 0.25 * Sqrt((x - 2)^2 + (y - 1)^2)", corner);
  Background Field = 1;
  Mesh.MeshSizeMin = 0;
  Mesh.MeshSizeExtendFromBoundary = 0;
EndIf

Physical Curve("inlet") = {6};
Physical Curve("outlet") = {2};
Physical Curve("wall") = {1, 3, 4, 5};
Physical Surface("domain") = {1};
