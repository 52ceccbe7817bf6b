"""`lerobot-train` on history windows. Only `reader` and `training` need LeRobot to be imported."""
