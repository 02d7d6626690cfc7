"""From stacks to a study: exams, visits, the flow of patients and the baseline table."""
