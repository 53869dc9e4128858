// Poisson3d-CG: the unit cube without four balls.
SetFactory("OpenCASCADE");

// With split = 1 the cells follow the plane z = 0.5, across which the wave number jumps.
DefineConstant[split = 0];

Box(1) = {0, 0, 0, 1, 1, 1};
Sphere(2) = {0.4, 0.3, 0.6, 0.2};
Sphere(3) = {0.6, 0.7, 0.6, 0.2};
Sphere(4) = {0.2, 0.8, 0.7, 0.1};
Sphere(5) = {0.6, 0.2, 0.3, 0.1};
BooleanDifference(6) = {Volume{1}; Delete;}{Volume{2:5}; Delete;};

If (split)
  Box(7) = {0, 0, 0, 1, 1, 0.5};
  BooleanIntersection(8) = {Volume{6};}{Volume{7};};
  BooleanDifference(9) = {Volume{6}; Delete;}{Volume{7}; Delete;};
  BooleanFragments{Volume{8, 9}; Delete;}{}
EndIf

holes() = Surface In BoundingBox{0.01, 0.01, 0.01, 0.99, 0.99, 0.99};
outer() = Abs(CombinedBoundary{Volume{:};});
outer() -= holes();

Physical Surface("outer") = outer();
Physical Surface("holes") = holes();
Physical Volume("domain") = Volume{:};
