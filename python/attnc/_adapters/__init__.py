"""What the stand-ins for other libraries share."""
