"""Stage 2: from the tables that were read to scores, comparisons and aggregates."""
