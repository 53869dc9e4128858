"""The discrete solution as a pure function of the args, with derivatives by the implicit function theorem."""
