"""Through time by Runge-Kutta steps: their solves, their errors, their lengths, and the scan of the data."""
