package dev.pinion.spark;

import java.net.Inet6Address;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.UnknownHostException;
import java.util.HexFormat;
import java.util.UUID;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Where an executor serves blocks. The token is random, and only this application's driver hands it
 * out, so another application that comes to the same port gets nothing.
 */
record Peer(InetSocketAddress address, UUID token) {
  private static final Pattern FORM =
      Pattern.compile("((?:\\p{XDigit}{8}){1,4}) (\\d{1,9}) (\\d{1,5}) (\\S{36})");

  /** Throws an {@link IllegalArgumentException} for anything but the result of {@link #encode}. */
  static Peer decode(String text) {
    Matcher parts = FORM.matcher(text);
    try {
      if (parts.matches()) {
        byte[] ip = HexFormat.of().parseHex(parts.group(1));
        int scope = Integer.parseInt(parts.group(2));
        InetAddress host =
            scope == 0 ? InetAddress.getByAddress(ip) : Inet6Address.getByAddress(null, ip, scope);
        Peer peer =
            new Peer(
                new InetSocketAddress(host, Integer.parseInt(parts.group(3))),
                UUID.fromString(parts.group(4)));
        if (peer.encode().equals(text)) {
          return peer;
        }
      }
    } catch (UnknownHostException | IllegalArgumentException e) {
      // Its message may quote the token.
    }
    throw new IllegalArgumentException("an executor's entry is not an address, a port and a token");
  }

  /** The address goes as bytes, so that reading it can never start a name lookup. */
  String encode() {
    InetAddress host = address.getAddress();
    int scope = host instanceof Inet6Address six ? six.getScopeId() : 0;
    String ip = HexFormat.of().formatHex(host.getAddress());
    return ip + " " + scope + " " + address.getPort() + " " + token;
  }

  /** Keeps the token out of logs. */
  @Override
  public String toString() {
    return address.toString();
  }
}
