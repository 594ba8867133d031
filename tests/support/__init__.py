"""What the black-box tests share: a provider that counts charges, the server, and clients."""
