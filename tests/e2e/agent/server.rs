//! A web server on loopback whose answers a test can change.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Default)]
struct Site {
    /// The raw HTTP response for each path. A request for any other path hangs.
    answers: HashMap<String, String>,
    is_closed: bool,
}

pub struct Server {
    pub url: String,
    /// The server's certificate in PEM, or an empty string if it serves plain HTTP.
    pub certificate: String,
    port: u16,
    site: Arc<Mutex<Site>>,
}

impl Server {
    pub fn http() -> Self {
        Self::start(None, String::new())
    }

    #[expect(deprecated, reason = "ring is the only provider, so there is none to choose")]
    pub fn https() -> Self {
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = pair.signing_key.serialize_der().try_into().unwrap();
        let tls = ServerConfig::builder().with_no_client_auth().with_single_cert(vec![pair.cert.der().clone()], key);
        Self::start(Some(Arc::new(tls.unwrap())), pair.cert.pem())
    }

    fn start(tls: Option<Arc<ServerConfig>>, certificate: String) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let url = format!("{}://127.0.0.1:{port}", if tls.is_some() { "https" } else { "http" });
        let server = Self { url, certificate, port, site: Arc::default() };
        let site = server.site.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !site.lock().is_closed) {
                let (site, tls) = (site.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &site),
                    None => serve(stream, &site),
                });
            }
        });
        server
    }

    /// Sets the response for `path`. `head` is the status, which header lines may follow.
    pub fn answer(&self, path: &str, head: &str, body: &str) {
        self.answer_with(path, format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
    }

    pub fn answer_with(&self, path: &str, bytes: String) {
        self.site.lock().answers.insert(path.into(), bytes);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.site.lock().is_closed = true;
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

fn serve(mut stream: impl Read + Write, site: &Mutex<Site>) -> io::Result<()> {
    let head =
        Vec::from_iter(BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let answer = site.lock().answers.get(path).cloned();
    match answer {
        Some(answer) => stream.write_all(answer.as_bytes()),
        None => io::copy(&mut stream, &mut io::sink()).map(drop),
    }
}
