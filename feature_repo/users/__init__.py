"""Keeps each user's online row in step with their events and the deployed models."""
