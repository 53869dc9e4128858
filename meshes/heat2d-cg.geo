// Heat2d-CG: a heat exchanger, the rectangle [-8, 8] x [-12, 12] without 11 large discs and 6 small ones.
SetFactory("OpenCASCADE");

x() = {0, 0, 0, 4, 4, 4, 4, -4, -4, -4, -4, 3.2, 3.2, 3.2, -3.2, -3.2, -3.2};
y() = {0, 6, -6, 3, -3, 9, -9, 3, -3, 9, -9, 0, 6, -6, 0, 6, -6};

Rectangle(100) = {-8, -12, 0, 16, 24};
For i In {0:16}
  Disk(i + 1) = {x(i), y(i), 0, i < 11 ? 1 : 0.4};
EndFor
BooleanDifference(101) = {Surface{100}; Delete;}{Surface{1:17}; Delete;};

large() = Curve In BoundingBox{-7, -11, -1, 7, 11, 1};
outer() = Curve{:};
outer() -= large();
small() = {};
For i In {11:16}
  small() += Curve In BoundingBox{x(i) - 0.5, y(i) - 0.5, -1, x(i) + 0.5, y(i) + 0.5, 1};
EndFor
large() -= small();

Physical Curve("large") = large();
Physical Curve("small") = small();
Physical Curve("outer") = outer();
Physical Surface("domain") = {101};
