"""Read DICOM headers, and assemble single images into slices, stacks and exams."""
