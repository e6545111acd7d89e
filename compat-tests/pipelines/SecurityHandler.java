package org.eclipse.jetty.security;

import org.eclipse.jetty.server.Handler;

/**
 * Jetty's servlet context loads this class even when it has no security handler, as Connect's has none. The package
 * that the tests take their jars from lacks Jetty 12's security module, so this is what gets loaded.
 */
public abstract class SecurityHandler extends Handler.Wrapper {}
