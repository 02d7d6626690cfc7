"""From a hospital's files to its series, stacks, exams and patients."""
