"""Find the series, stacks, exams and patients in a hospital's files, and read their pixels."""
