"""The wire protocols. Each encodes messages as bytes and decodes bytes as a reply, without I/O."""
