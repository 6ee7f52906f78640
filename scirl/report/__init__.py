"""`report.html`: one self-contained page for a training run or an evaluation."""
