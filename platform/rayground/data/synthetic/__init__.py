"""Seeded PowerPoint decks that resemble real talks. They are rendered and labelled like any other deck."""
