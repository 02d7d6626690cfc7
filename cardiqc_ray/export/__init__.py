"""Every format in which a run goes out to other tools. Start at execute.py."""
