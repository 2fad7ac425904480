"""The one policy by which `answer`, the proxy and every adapter choose, gate, trim, retry and stream a reply."""
