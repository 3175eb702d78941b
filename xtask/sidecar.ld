/* A panic aborts the sidecar, so the tables for unwinding are dead weight: about 400 kB.
   The C runtime's start-up code refers to its own. */
SECTIONS { /DISCARD/ : { EXCLUDE_FILE(*crt*.o) *(.eh_frame) } } INSERT AFTER .text;
