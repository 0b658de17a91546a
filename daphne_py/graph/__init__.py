"""Operations that are recorded now and computed later, and the passes that read them."""
