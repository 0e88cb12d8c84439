"""Online mirror descent, its rivals and the bounds, for the robot environments."""
