"""Linear models at their exact optimum, by Newton's method: at one party, or over secure sums."""
