"""What each Feast view holds."""
