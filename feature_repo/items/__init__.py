"""What is derived for items: their versions, and everyone's counts."""
