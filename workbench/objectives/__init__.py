"""The one number by which rows are ranked, and losers dropped. The least wins."""
