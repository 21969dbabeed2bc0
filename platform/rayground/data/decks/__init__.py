"""Decks to labelled slides. LibreOffice makes a tagged PDF, which gives the pixels and the boxes."""
