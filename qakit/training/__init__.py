"""What a reward pays for: audits, advantages, paid against true reward, trends and training data."""
