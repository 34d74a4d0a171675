"""`explain`: a rehearsed call's plan, put into words. Nothing here decides anything."""
