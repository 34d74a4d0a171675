"""`explain`: a dry run's plan, put into words. Nothing here decides anything."""
