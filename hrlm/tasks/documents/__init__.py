"""Correcting whole documents: plain text, hOCR, ALTO and PAGE XML."""
