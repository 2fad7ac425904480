"""What a reply becomes: choose, gate, drop, retry, relay. One policy for `answer`, the proxy and every adapter."""
