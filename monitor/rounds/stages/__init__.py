"""Each module here is one stage of a round: plan, draw, ask, score, bet, conclude or commit."""
