// Runs a name node and a data node on the loopback interface, until it is killed.

import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

class Hdfs {
    public static void main(String[] arguments) throws Exception {
        var config = new Configuration();
        config.set("dfs.blocksize", "4m");
        config.set("dfs.replication", "1");
        var cluster = new MiniDFSCluster.Builder(config, new java.io.File("hdfs")).build();
        var node = cluster.getNameNode();
        System.out.println("ports " + cluster.getNameNodePort() + " " + node.getHttpAddress().getPort() + " ready");
        Thread.currentThread().join();
    }
}
