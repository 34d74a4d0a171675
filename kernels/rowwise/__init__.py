"""Operations that read each element once or twice: PReLU, softmax and the normalisations."""
