// Poisson2d-CG: a square without four discs of different sizes.
SetFactory("OpenCASCADE");

Rectangle(1) = {-1, -1, 0, 2, 2};
Disk(2) = {0.5, 0.5, 0, 0.2};
Disk(3) = {0.4, -0.4, 0, 0.4};
Disk(4) = {-0.2, -0.7, 0, 0.1};
Disk(5) = {-0.6, 0.5, 0, 0.3};
BooleanDifference(6) = {Surface{1}; Delete;}{Surface{2:5}; Delete;};

holes() = Curve In BoundingBox{-0.99, -0.99, -1, 0.99, 0.99, 1};
outer() = Curve{:};
outer() -= holes();

Physical Curve("outer") = outer();
Physical Curve("holes") = holes();
Physical Surface("domain") = {6};
