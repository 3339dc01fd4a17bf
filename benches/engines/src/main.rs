//! Gives one engine the embedded store's work: `engines sqlite|redb|fjall`.
//!
//! Each record is looked up and written twice, as a claim and then as a result, with an entry in an
//! expiry index. 64 writes share a synced commit. Linux only.

use std::{error::Error, path::Path, time::Instant};

use redb::ReadableTable;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Commit = Box<dyn FnMut(&[Write]) -> Result<()>>;

const RECORDS: u64 = 200_000;
const GROUP: u64 = 64;
const CACHE: usize = 8 << 20;

struct Write {
    id: [u8; 20],
    /// When it was to expire, if it has been written before.
    old_expiry: Option<u64>,
    expiry: u64,
    value: Vec<u8>,
}

impl Write {
    fn index_entry(&self, expiry: u64) -> Vec<u8> {
        [&expiry.to_be_bytes()[..], &self.id].concat()
    }
}

fn main() -> Result<()> {
    let directory = tempfile::tempdir_in("/var/tmp")?;
    let (name, path) = (std::env::args().nth(1).unwrap_or_default(), directory.path().join("db"));
    let mut commit = match name.as_str() {
        "sqlite" => sqlite(&path)?,
        "redb" => redb(&path)?,
        "fjall" => fjall(&path)?,
        _ => return Err("usage: engines sqlite|redb|fjall".into()),
    };
    let (mut rng, started) = (fastrand::Rng::with_seed(1), Instant::now());
    for now in 0..RECORDS / GROUP {
        let ids: Vec<[u8; 20]> = (0..GROUP).map(|_| std::array::from_fn(|_| rng.u8(..))).collect();
        for (length, old_expiry, expiry) in [(110, None, now + 30), (680, Some(now + 30), now)] {
            let write = |&id| {
                let mut value = vec![0; length];
                rng.fill(&mut value);
                Write { id, old_expiry, expiry, value }
            };
            commit(&ids.iter().map(write).collect::<Vec<_>>())?;
        }
    }
    let rate = RECORDS as f64 / started.elapsed().as_secs_f64();
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
    println!("{name}: {rate:.0} records/s, peak memory {}", peak.trim());
    Ok(())
}

fn sqlite(path: &Path) -> Result<Commit> {
    let mut db = rusqlite::Connection::open(path)?;
    db.execute_batch(
        "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL; PRAGMA cache_size = -8192; PRAGMA wal_autocheckpoint = 8192;
         CREATE TABLE records (name BLOB NOT NULL UNIQUE, expires INTEGER NOT NULL, value BLOB NOT NULL);
         CREATE INDEX expiry ON records (expires);",
    )?;
    Ok(Box::new(move |writes| {
        let transaction = db.transaction()?;
        for Write { id, expiry, value, .. } in writes {
            let change = match transaction
                .prepare_cached("SELECT value FROM records WHERE name = ?")?
                .exists([id])?
            {
                true => "UPDATE records SET expires = ?2, value = ?3 WHERE name = ?1",
                false => "INSERT INTO records VALUES (?, ?, ?)",
            };
            transaction.prepare_cached(change)?.execute((id, *expiry as i64, value))?;
        }
        Ok(transaction.commit()?)
    }))
}

fn redb(path: &Path) -> Result<Commit> {
    let db = redb::Builder::new().set_cache_size(CACHE).create(path)?;
    Ok(Box::new(move |writes| {
        let transaction = db.begin_write()?;
        let table = |name| transaction.open_table(redb::TableDefinition::<&[u8], &[u8]>::new(name));
        let (mut records, mut index) = (table("records")?, table("expiry")?);
        for write in writes {
            assert_eq!(records.get(&write.id[..])?.is_some(), write.old_expiry.is_some());
            records.insert(&write.id[..], &write.value[..])?;
            if let Some(old) = write.old_expiry {
                index.remove(&write.index_entry(old)[..])?;
            }
            index.insert(&write.index_entry(write.expiry)[..], &[][..])?;
        }
        drop((records, index));
        Ok(transaction.commit()?)
    }))
}

fn fjall(path: &Path) -> Result<Commit> {
    let db = fjall::Database::builder(path).cache_size(CACHE as u64).open()?;
    let small = || fjall::KeyspaceCreateOptions::default().max_memtable_size(CACHE as u64 / 2);
    let (records, index) = (db.keyspace("records", small)?, db.keyspace("expiry", small)?);
    Ok(Box::new(move |writes| {
        let mut batch = db.batch().durability(Some(fjall::PersistMode::SyncAll));
        for write in writes {
            assert_eq!(records.get(write.id)?.is_some(), write.old_expiry.is_some());
            batch.insert(&records, write.id, &write.value[..]);
            if let Some(old) = write.old_expiry {
                batch.remove(&index, write.index_entry(old));
            }
            batch.insert(&index, write.index_entry(write.expiry), []);
        }
        Ok(batch.commit()?)
    }))
}
