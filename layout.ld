/* The kernel maps a program's code in large pieces, so code that a process never runs is resident
   if it lies among code that it does run. This sets such code apart, by its mangled names.
   A wrong pattern costs only memory: `make bench ONLY=replicas` shows it. */
SECTIONS {
  /* The first match counts, and these are everyone's whatever they are named after. */
  .text.shared : { *(.text.*drop_in_place* .text.*policy*syntax* .text.*insert_tail* .text.*regex_lite*) }
  /* Only for an agent with a URL, which would otherwise touch all of `.text`. */
  .text.urls : { *(.text.*ureq* .text.*rustls_native_certs* .text.*rustls_platform_verifier*) }
  /* Not the agent's. */
  .text.controller : {
    *(.text.*trimtab*budget* .text.*trimtab*control* .text.*trimtab*placement* .text.*trimtab*policy*)
    *(.text.*trimtab*repair* .text.*trimtab*sections* .text.*trimtab*rulebook* .text.*trimtab*webhook*)
    *(.text.*trimtab*cluster*object* .text.*trimtab*cluster*caches* .text.*trimtab*cluster*access*)
    *(.text.*axum* .text.*2h2* .text.*h2..* .text.*hyper*server* .text.*rustls6server*)
    *(.text.*minijinja* .text.*prometheus* .text.*rcgen* .text.*x509_parser* .text.*asn1_rs*)
    *(.text.*slice*sort* .text.*btree6remove* .text.*Deserializer*for*serde_json..value*)
    *(.text.*k8s_openapi*3api* .text.*k8s_openapi*..api..*)
  }
  /* Of other commands, of features that may be off, and of error messages. */
  .text.rare : {
    *(.text.*trimtab4plan* .text.*trimtab..plan* .text.*trimtab6import* .text.*trimtab*show*)
    *(.text.*3cel* .text.*cel..* .text.*chrono* .text.*gotmpl* .text.*walkdir* .text.*encoding_rs*)
    *(.text.*schemars* .text.*apiextensions* .text.*serde_saphyr..ser..* .text.*serde_path_to_error*)
    *(.text.*jsonpath* .text.*pest* .text.*regex* .text.*aho_corasick*)
    *(.text.*clap_complete* .text.*help_template* .text.*annotate_snippets*)
  }
} INSERT AFTER .text;
