"""The page that `qa.report` and `qakit report` write."""
