"""Notifications for people and Home Assistant, and the rules for when to send them."""
