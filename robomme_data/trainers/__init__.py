"""History windows for the training loops of LeRobot, openpi and MME-VLA."""
