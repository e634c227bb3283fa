import jakarta.servlet.Servlet;
import org.apache.catalina.LifecycleException;
import org.apache.catalina.startup.Tomcat;

/** Embedded Tomcat, as the servlet container that the SDK's HTTP transports need. */
final class Container {
  private Container() {}

  static void serve(Servlet servlet, String port) throws LifecycleException {
    var tomcat = new Tomcat();
    tomcat.setPort(Integer.parseInt(port));
    tomcat.getConnector().setProperty("address", "127.0.0.1");
    var context = tomcat.addContext("", null);
    Tomcat.addServlet(context, "mcp", servlet).setAsyncSupported(true);
    context.addServletMappingDecoded("/*", "mcp");
    tomcat.start();
    tomcat.getServer().await();
  }
}
