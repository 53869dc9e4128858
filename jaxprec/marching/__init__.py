"""Through time: Runge-Kutta steps and their control, and the windows of Algorithms 2 and 3."""
