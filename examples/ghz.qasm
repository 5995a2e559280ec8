OPENQASM 2.0;
include "qelib1.inc";
qreg q[3];
ry(0.1) q[0];
ry(0.1) q[1];
ry(0.1) q[2];
cx q[0], q[1];
cx q[1], q[2];
