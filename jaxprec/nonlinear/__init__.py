"""Newton's method: damped steps with any method inside, and chord steps with one Jacobian."""
