"""Slide decks and screenshots in, a served grounding model out."""
