//! An executor inside an async runtime, which its node never blocks.
//!
//! The runtime has one thread, and the node's key is in a service whose client is async. So a call
//! that blocked the runtime could never get its signature.

use std::error::Error;

use csb::{
    Admitted, Code, Level, Node, Order, PublicKey, Report, Scopes, SecretKey, Signer, Terms,
};
use tokio::sync::{mpsc, oneshot};

type Failure = Box<dyn Error + Send + Sync>;

/// Every call of a node may wait for a lock or the disk, so each goes to a blocking thread. Calls
/// that overlap there share one commit.
async fn call<T: Send + 'static>(
    node: &Node,
    call: impl FnOnce(&Node) -> Result<T, csb::Error> + Send + 'static,
) -> Result<T, Failure> {
    let node = node.clone();
    Ok(tokio::task::spawn_blocking(move || call(&node)).await??)
}

/// Judges one request, and does its work in as many steps as `steps` yields.
///
/// Spawn this as a task of its own. A future that is dropped halfway, as when a caller hangs up,
/// would leave an admitted instruction with nobody to finish it.
async fn serve(
    node: Node,
    body: String,
    mut steps: mpsc::Receiver<oneshot::Sender<()>>,
) -> Result<Option<Code>, Failure> {
    let verdict = call(&node, |node| Ok(node.admit(body))).await?;
    let Some(id) = verdict.admitted().map(Admitted::id) else {
        return Ok(verdict.code());
    };
    call(&node, move |node| node.start(id)).await?;

    let mut stopped = None;
    while let Some(done) = steps.recv().await {
        let standing = call(&node, move |node| Ok(node.recheck(id))).await?;
        if standing.admitted().is_none() {
            stopped = standing.code();
            break;
        }
        println!("step:    deployed to one more region");
        _ = done.send(());
    }
    let report = match stopped {
        None => Report::completed(),
        Some(_) => Report::failed("stopped between two steps"),
    };
    call(&node, move |node| node.finish(id, report)).await?;
    Ok(stopped)
}

/// The client of a key service. Its other end is a task on the runtime.
struct Kms {
    public_key: PublicKey,
    requests: mpsc::Sender<(Vec<u8>, Answer)>,
}

type Answer = oneshot::Sender<Result<[u8; 64], Failure>>;

impl Kms {
    fn start(key: SecretKey) -> Self {
        let (requests, mut inbox) = mpsc::channel(16);
        let kms = Self {
            public_key: key.public_key(),
            requests,
        };
        tokio::spawn(async move {
            while let Some((message, answer)) = inbox.recv().await {
                _ = answer.send(key.sign(&message));
            }
        });
        kms
    }
}

impl Signer for Kms {
    fn public_key(&self) -> PublicKey {
        self.public_key
    }

    /// The node signs on its caller's thread, which is a blocking one, so it may wait here.
    fn sign(&self, message: &[u8]) -> Result<[u8; 64], Failure> {
        let (answer, answered) = oneshot::channel();
        self.requests.blocking_send((message.to_vec(), answer))?;
        answered.blocking_recv()?
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    // Opening a home reads the disk too.
    let home = tempfile::tempdir()?;
    let (path, kms) = (home.path().to_owned(), Kms::start(SecretKey::generate()?));
    let builder = Node::builder().with_signer(kms);
    let create = move || builder.create(path, "did:csb:acme:agent:deployer");
    let executor = tokio::task::spawn_blocking(create).await??;

    // These two stand for other programs.
    let origin = Node::in_memory("did:csb:acme:origin:owner")?;
    let planner = Node::in_memory("did:csb:acme:agent:planner")?;
    for document in [origin.document()?, planner.document()?] {
        call(&executor, move |node| node.pin(&document)).await?;
    }
    let scopes = Scopes::new(["deploy"])?;
    let chain = origin.grant(Terms::new(planner.did(), scopes.clone(), Level::Execute))?;
    let order = Order::new(executor.did(), scopes, Level::Execute).with_text("Deploy everywhere");
    let body = planner.instruct(&chain, order)?.to_string();

    let (steps, queue) = mpsc::channel(1);
    let work = tokio::spawn(serve(executor.clone(), body, queue));
    let step = async || {
        let (done, was_done) = oneshot::channel();
        steps.send(done).await.is_ok() && was_done.await.is_ok()
    };
    assert!(step().await);

    // A revocation arrives while the work is under way, so the next step does not run.
    let revocation = origin.revoke(&chain)?;
    call(&executor, move |node| {
        node.import_signed(revocation.as_str())
    })
    .await?;
    assert!(!step().await);
    assert_eq!(work.await??, Some(Code::Revoked));
    println!("stopped: the grant was revoked");

    let checkpoint = call(&executor, Node::checkpoint).await?;
    let records = checkpoint.head().size();
    println!("ledger:  {records} records, signed by the key service");

    // The last clone of a node closes its store, which waits for the disk.
    tokio::task::spawn_blocking(move || drop((executor, home))).await?;
    Ok(())
}
