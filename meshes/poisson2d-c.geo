// Poisson2d-C: a square without four equal discs.
SetFactory("OpenCASCADE");

Rectangle(1) = {-0.5, -0.5, 0, 1, 1};
Disk(2) = {0.3, 0.3, 0, 0.1};
Disk(3) = {-0.3, 0.3, 0, 0.1};
Disk(4) = {0.3, -0.3, 0, 0.1};
Disk(5) = {-0.3, -0.3, 0, 0.1};
BooleanDifference(6) = {Surface{1}; Delete;}{Surface{2:5}; Delete;};

holes() = Curve In BoundingBox{-0.49, -0.49, -1, 0.49, 0.49, 1};
outer() = Curve{:};
outer() -= holes();

Physical Curve("outer") = outer();
Physical Curve("holes") = holes();
Physical Surface("domain") = {6};
