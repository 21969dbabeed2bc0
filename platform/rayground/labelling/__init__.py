"""Labels from an annotator, teachers and the judge."""
