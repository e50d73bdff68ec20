"""What a run says: its notes, the choice, the verdict, the report and the files of its folder."""
